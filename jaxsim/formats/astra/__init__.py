"""ASTRA-sim's workload, network and system files, and SimAI's dialect of the workloads."""
