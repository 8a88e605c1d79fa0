"""pyghmi's BMC on the loopback address, with its machine's power in a file. Usage: PORT PASSWORD_FILE POWER_FILE"""

import sys
from pathlib import Path

from pyghmi.ipmi.bmc import Bmc

port, password, power = int(sys.argv[1]), Path(sys.argv[2]).read_text(), Path(sys.argv[3])


class FileBmc(Bmc):
    def get_power_state(self):
        return power.read_text()

    def power_off(self):
        power.write_text("off")


bmc = FileBmc({"admin": password}, port=port, address="127.0.0.1")
power.write_text("on")
bmc.listen()
