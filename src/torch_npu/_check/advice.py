"""What to do about a finding inside torch or a library, whose code the user cannot edit."""

import re

from torch_npu._check.ignores import comment_for
from torch_npu._check.locations import Owner, owner_of
from torch_npu._check.project import path_in_library
from torch_npu._check.report import Finding

_MANY_TENSORS = r"foreach[-_]|::_fused_"
#: Where the call was made, what the rule's id or the operator has in it, and the way round.
_SWITCHES = (
    (r"torch/optim/", _MANY_TENSORS, "Make the optimizer with foreach=False and fused=False."),
    (r"torch/nn/utils/clip_grad", _MANY_TENSORS, "Clip the gradients with foreach=False."),
    (r"(transformers|diffusers)/", r"^bfloat16 ", "Load the model in torch.float16."),
    (
        r"transformers/",
        r"scaled_dot_product|_attention",
        'Load the model with attn_implementation="eager".',
    ),
)


def advice_for(finding: Finding) -> str:
    """Empty if the rule's own fix applies to the user's line."""
    has_own_line = owner_of(finding.file) is Owner.USER
    if not (place := path_in_library(finding.via if has_own_line else finding.file)):
        return ""
    for where, what, switch in _SWITCHES:
        if re.match(where, place) and re.search(what, f"{finding.rule} {finding.operator}"):
            return switch
    library = re.split(r"[/.]", place)[0] or "a library"
    if not has_own_line:
        return f"Apply the fix through the settings of {library}, or ignore the rule by its id."
    return (
        f"The call is inside {library}: apply the fix to what this line gives it, or accept it "
        f"with `{comment_for(finding.rule)}`."
    )
