"""An older path to `torchair.ge`."""

from torchair import ge

ge_apis = ge
