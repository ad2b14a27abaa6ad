"""How a queue is doing: its figures and alerts, for the dashboard, the CLI and other tools."""
