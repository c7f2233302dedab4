"""How a job runs: its plan, memory, devices, workers, random generators and working files."""
