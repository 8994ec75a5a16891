"""A slow, plain simulator that shares no code with the engine."""

import math
from collections import defaultdict, deque


def _split(network, links, relays, src, dst):
    distance, queue = {dst: 0}, deque([dst])
    while queue:
        node = queue.popleft()
        for link in links:
            near = network.src[link]
            if (
                network.dst[link] == node
                and near not in distance
                and (near in relays or near == src)
            ):
                distance[near] = distance[node] + 1
                queue += [near] if near != src else []
    if src not in distance:
        return None
    shares, flows = defaultdict(float), {src: 1.0}
    for left in range(distance[src] - 1, -1, -1):
        arrived = defaultdict(float)
        for node, flow in flows.items():
            hops = [
                k for k in links if network.src[k] == node and distance.get(network.dst[k]) == left
            ]
            for link in hops:
                shares[link] += flow / len(hops)
                arrived[network.dst[link]] += flow / len(hops)
        flows = arrived
    return shares


def path(network, src, dst):
    """{link: share} under equal split."""
    everyone, links = set(range(len(network.node_names))), range(network.links)
    nvlinks = [link for link in links if network.link_class[link] == 0]
    if _split(network, nvlinks, everyone, src, dst) is not None:
        links = nvlinks
    switched = _split(network, links, everyone - set(network.host_nodes), src, dst)
    return _split(network, links, everyone, src, dst) if switched is None else switched


def routes_and_latencies(workload, network):
    patterns, nodes, known = workload.patterns, network.host_nodes, {-1: ({}, 0.0)}
    for pattern in set(workload.pattern) - {-1}:
        route, slowest = defaultdict(float), 0.0
        for edge in range(patterns.start[pattern], patterns.start[pattern + 1]):
            shares = path(network, nodes[patterns.src[edge]], nodes[patterns.dst[edge]])
            slowest = max(slowest, sum(s * network.latency[link] for link, s in shares.items()))
            for link, share in shares.items():
                route[link] += share * patterns.share[edge]
        known[pattern] = route, slowest * patterns.steps[pattern]
    return zip(*(known[pattern] for pattern in workload.pattern), strict=True)


def max_min(routes, bandwidth):
    """{task: rate}, one bottleneck at a time."""
    rates, spare = {}, list(bandwidth)
    while todo := [task for task in routes if task not in rates]:
        load = defaultdict(float)
        for task in todo:
            for link, share in routes[task].items():
                load[link] += share
        level, tightest = min((spare[link] / load[link], link) for link in load)
        for task in todo:
            if tightest in routes[task]:
                rates[task] = level
                for link, share in routes[task].items():
                    spare[link] -= share * level
    return rates


def finish_times(workload, network):
    routes, latency = routes_and_latencies(workload, network)
    deps, finish, left, now = workload.deps.lists(), {}, {}, 0.0
    moves = [size > 0 and bool(route) for size, route in zip(workload.size, routes, strict=True)]
    while len(finish) < workload.tasks:
        rates = max_min({task: routes[task] for task in left}, network.bandwidth)
        events = [(now + left[task] / rates[task], task) for task in left]
        for task in range(workload.tasks):
            if task not in finish and task not in left and all(dep in finish for dep in deps[task]):
                start = max((finish[dep] for dep in deps[task]), default=0.0)
                events.append((start + workload.delay[task] + latency[task] * moves[task], task))
        then, task = min(events)
        assert math.isfinite(then)
        left = {other: left[other] - rates[other] * (then - now) for other in left}
        now = then
        if moves[task] and task not in left:
            left[task] = workload.size[task]
        else:
            left.pop(task, None)
            finish[task] = now
    return [finish[task] for task in range(workload.tasks)]
