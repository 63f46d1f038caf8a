"""The one rule for labels: where they exist they decide, and doubt is an error."""
