import re
from pathlib import Path

import httpx

from tests.support.installation import PROGRAM, scratch_installation
from tests.web.visiting import words


def test_the_demo_prints_a_link_to_a_filled_hub_and_leaves_nothing_behind():
    with scratch_installation() as machine:
        scratch = machine.directory / "tmp"
        scratch.mkdir()
        machine.directory.chmod(0o711)
        foreign = {
            "SESHMAGIC_URL": "http://hub.invalid",
            "SESHMAGIC_DATABASE_URL": "nonsense",
            "TMPDIR": str(scratch),
        }
        demo, link = machine.start([*PROGRAM, "demo"], foreign, r"(http\S+link=\S+)\n(?s:.*)Ctrl-C")
        with httpx.Client(trust_env=False, follow_redirects=True, timeout=120) as http:
            seen = words(http.get(link[1]))
        printed = dict(re.findall(r"(SESHMAGIC_\w+)=(\S+)", demo.output))
        listed = machine.output("runs", "list", **printed)

        assert demo.press_ctrl_c() == 0
        assert "Sources 4 Runs 64" in seen and "rotate-webhooks-412" in listed
        assert [path for path in Path(machine.directory).rglob("*") if path.is_file()] == [demo.log]
