"""Which addresses and URLs are taken. No test here opens a socket."""

import pytest

from agenthost.checks import check_settings
from agenthost.webhooks import targets
from agenthost.webhooks.addresses import may_reach

pytestmark = pytest.mark.sqlite_only
NOT_PUBLIC = """
    127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.8
    198.18.0.1 192.0.2.1 192.88.99.1 224.0.0.1 240.0.0.1 255.255.255.255 168.63.129.16
    :: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00::1 fec0::1 ff0e::1 2001:db8::1 3fff::1
    ::ffff:127.0.0.1 ::ffff:10.0.0.1 ::ffff:0.0.0.0 ::ffff:0:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1
    64:ff9b:1::1 2002:a00:1:: 2001::1 2600::5efe:10.0.0.1
"""


def test_only_public_addresses_are_reached_by_default():
    public = ["93.184.216.34", "2606:2800::1", "::ffff:93.184.216.34", "64:ff9b::93.184.216.34"]

    assert [one for one in [*NOT_PUBLIC.split(), *public] if may_reach("example.com", one, 443, ())] == public


@pytest.mark.parametrize(
    ("entry", "reached"),
    [
        ("Hooks.Internal", "a"),
        ("hooks.internal:81", ""),
        ("internal", ""),
        ("10.1.0.0/16", "ab"),
        ("10.1.0.2", "b"),
        ("10.1.0.2:80", "b"),
        ("10.1.0.2:81", ""),
        ("fd00::1", "c"),
        ("[fd00::1]:80", "c"),
    ],
)
def test_an_allowance_covers_just_its_name_network_or_port(entry, reached):
    hosts = {"a": ("hooks.internal.", "10.1.0.1"), "b": ("b", "::ffff:10.1.0.2"), "c": ("c", "fd00::1")}

    assert "".join(key for key, where in hosts.items() if may_reach(*where, 80, [entry])) == reached


def test_an_allowance_that_is_not_a_host_stops_the_start(settings):
    bad = ("*", "http://localhost", "10.1.0.1/16", "localhost:x", "a@b", "[")
    settings.AGENTHOST_WEBHOOK_PRIVATE_HOSTS = (*bad, "localhost")

    assert [problem.id for problem in check_settings()] == ["agenthost.E007"] * len(bad)


def test_a_bad_url_is_refused_with_its_cause_and_not_quoted():
    causes = {
        "starts with": ["", "s3cret", "file:///s3cret", "ftp://a/s3cret"],
        "ASCII": ["http://a/s3cret\r\nx: y", "http://é/s3cret", "http://a\\@s3cret/", "http://a/\0"],
        "valid host": [
            "http:///s3cret",
            "http://a:s3cret/",
            "http://a:0/",
            "http://[s3cret]/",
            "http://a..b/",
        ],
        "fragment": ["http://a/#s3cret"],
        "at most": ["http://a/" + "s3cret" * 400],
    }
    causes["valid host"].append(f"http://{'a' * 64}.com/")
    for cause, urls in causes.items():
        for url in urls:
            with pytest.raises(targets.BadUrl, match=cause) as refused:
                targets.parse(url)
            assert "s3cret" not in str(refused.value)
