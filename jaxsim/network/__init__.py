"""Topologies, routes over them, and collectives as the traffic that they cause."""
