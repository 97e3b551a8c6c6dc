"""cinder-backup with Cinder's own POSIX driver, for volumes that are plain files and need no connector."""

from cinder import objects
from cinder.cmd import backup as command

objects.register_all()

from cinder.backup import manager
from cinder.backup.drivers import posix
from cinder.volume import volume_utils

from faults import obey_switch


class SwitchedDriver(posix.PosixBackupDriver):
    def backup(self, backup, *arguments, **options):
        obey_switch(backup, "backup")
        return super().backup(backup, *arguments, **options)

    def restore(self, backup, *arguments, **options):
        obey_switch(backup, "restore")
        return super().restore(backup, *arguments, **options)


class OpenFile:
    def __init__(self, path):
        self.file = open(path, "rb+")

    def disconnect_volume(self, *arguments, **options):
        self.file.close()


def connect(_manager, connection):
    opened = OpenFile(connection["data"]["device_path"])
    return {"conn": connection, "device": {"path": opened.file}, "connector": opened}


def main():
    volume_utils.brick_get_connector_properties = lambda *arguments, **options: {"host": "controller"}
    manager.BackupManager._connect_device = connect
    command.main()
