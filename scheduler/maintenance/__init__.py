"""What workers do besides running steps: schedules, retention, lost attempts and the inbox."""
