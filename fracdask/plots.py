"""Pictures of a result. Each returns its matplotlib axes."""

from fracdask.output.plots import *  # noqa: F403
