"""Pictures of a result. Each returns its matplotlib axes."""

from fracdask.output.band_plots import *  # noqa: F403
from fracdask.output.plots import *  # noqa: F403
