"""Fault switches: the file faults/PROJECT/STEP makes that step of that project "hang" or "fail" while it exists."""

import time
from pathlib import Path


def obey_switch(owner, step):
    switch = Path("faults", owner.project_id, step)
    while True:
        try:
            fault = switch.read_text()
        except FileNotFoundError:
            return
        if fault == "fail":
            raise RuntimeError(f"the test made {step} fail")
        time.sleep(0.05)
