"""What the queue knows about one Flask app: its settings, its database and its stores."""
