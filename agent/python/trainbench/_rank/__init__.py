"""What every rank in Python needs: its agent, its peers, and its frameworks."""
