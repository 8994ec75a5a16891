"""A workload, or the job of a layout, in the formats of other tools."""
