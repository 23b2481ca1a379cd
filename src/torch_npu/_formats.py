"""Where pickles of release 0.1 look for `Format`."""

from torch_npu._chip.formats import Format as Format
