"""Everything that is stored or sent: payloads, plans, statuses and outcomes.

Users' stores hold these structures. docs/architecture.md says how they may grow.
"""
