"""The process groups that fused operators take by name."""

from typing import Any

#: The hccl backend of each live group, by what its `get_hccl_comm_name` returns.
GROUPS: dict[str, Any] = {}
