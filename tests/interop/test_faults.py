"""A sample of the faults that `./dev stress` injects everywhere."""

import pytest

from faults import check_whole_or_absent


@pytest.mark.parametrize("kill", [False, True])
def test_an_edit_is_whole_or_absent(tg, tiny, tmp_path, kill):
    check_whole_or_absent(tg, ["add-tokens", tiny("llama"), "--token", "<a>", "-o", "out"], tmp_path, kill, stride=13)
