"""From verdicts to incidents and alerts."""
