"""From what was evaluated to measures, statistics and a report."""
