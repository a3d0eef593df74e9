from pathlib import Path

import pytest

from tests.release.surface import surface


@pytest.mark.sqlite_only
def test_the_public_surface_only_grows_and_only_on_purpose():
    promised, offered = set(Path(__file__).with_name("surface.txt").read_text().splitlines()), set(surface())
    assert promised - offered == set(), "Programs depend on these. Put them back."
    assert offered - promised == set(), "Add these to surface.txt, or make them private."
