"""Optional driver features, beyond creating, powering and deleting guests. Each is a trait of the driver's nodes."""

import enum

from wharfinger.common.protocol.messages import Purpose


class Ability(enum.StrEnum):
    PAUSE = "CUSTOM_CAN_PAUSE"
    SUSPEND = "CUSTOM_CAN_SUSPEND"
    RESCUE = "CUSTOM_CAN_RESCUE"
    SNAPSHOT = "CUSTOM_CAN_SNAPSHOT"
    REBUILD = "CUSTOM_CAN_REBUILD"
    EVACUATE = "CUSTOM_CAN_EVACUATE"
    MIGRATE = "CUSTOM_CAN_MIGRATE"
    LIVE_MIGRATE = "CUSTOM_CAN_LIVE_MIGRATE"
    VOLUMES = "CUSTOM_CAN_ATTACH_VOLUMES"
    INTERFACES = "CUSTOM_CAN_ATTACH_INTERFACES"
    CONSOLE = "CUSTOM_CAN_OPEN_CONSOLES"
    LOCAL_DISKS = "CUSTOM_CAN_MAP_LOCAL_DISKS"
    CRASH_DUMP = "CUSTOM_CAN_TRIGGER_CRASH_DUMPS"
    PASSWORD = "CUSTOM_CAN_CHANGE_PASSWORDS"

    @property
    def phrase(self) -> str:
        """Completes "The driver cannot ..."."""
        return _PHRASES.get(self, f"{self.name.lower()} a server")


ALL = frozenset(Ability)
# What the destination of a move must be able to do.
NEEDED_FOR = {
    Purpose.RESIZE: Ability.MIGRATE,
    Purpose.MIGRATION: Ability.MIGRATE,
    Purpose.LIVE_MIGRATION: Ability.LIVE_MIGRATE,
    Purpose.EVACUATION: Ability.EVACUATE,
}
_PHRASES = {
    Ability.SNAPSHOT: "snapshot or shelve a server",
    Ability.MIGRATE: "resize or migrate a server",
    Ability.LIVE_MIGRATE: "migrate a server live",
    Ability.VOLUMES: "attach volumes",
    Ability.INTERFACES: "attach or detach an interface",
    Ability.CONSOLE: "open a remote console",
    Ability.LOCAL_DISKS: "give local disks their own size, format, bus or tag",
    Ability.CRASH_DUMP: "trigger a crash dump",
    Ability.PASSWORD: "change a password inside a guest",
}
