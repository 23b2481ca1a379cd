"""The logger whose level upstream's examples set."""

import logging

logger = logging.getLogger("torchair")
