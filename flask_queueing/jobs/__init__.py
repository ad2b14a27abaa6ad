"""What users define (jobs, events, flows and schedules), and the objects that they get back."""
