"""Another path to `torchair`."""

import sys

import torchair

sys.modules[__name__] = torchair
