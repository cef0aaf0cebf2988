"""Learning how a site's sources bear on each other: who vouches for whom, and what commands do."""
