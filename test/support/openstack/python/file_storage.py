"""Stands in for a storage array behind cinder-volume. A volume or a snapshot is the sparse file volumes/ID."""

import os
import subprocess
from pathlib import Path

from cinder.volume import driver

from faults import obey_switch

CAPACITY_GIB = 100_000


def file_of(item):
    return Path("volumes", item.id).resolve()


def make(item, gib, source=None):
    if source:
        subprocess.run(["cp", "--sparse=always", file_of(source), file_of(item)], check=True)
    file_of(item).touch()
    os.truncate(file_of(item), gib * 2**30)


class FileStorage(driver.VolumeDriver):
    def get_volume_stats(self, refresh=False):
        return {
            "volume_backend_name": "files",
            "vendor_name": "Stowage tests",
            "driver_version": "1",
            "storage_protocol": "local",
            "multiattach": True,
            "total_capacity_gb": CAPACITY_GIB,
            "free_capacity_gb": CAPACITY_GIB,
            "reserved_percentage": 0,
        }

    def create_volume(self, volume):
        obey_switch(volume, "create")
        make(volume, volume.size)

    def create_cloned_volume(self, volume, source):
        obey_switch(volume, "create")
        make(volume, volume.size, source)

    def create_volume_from_snapshot(self, volume, snapshot):
        self.create_cloned_volume(volume, snapshot)

    def extend_volume(self, volume, gib):
        obey_switch(volume, "extend")
        make(volume, gib)

    def delete_volume(self, volume):
        obey_switch(volume, "delete")
        file_of(volume).unlink(missing_ok=True)

    def create_snapshot(self, snapshot):
        obey_switch(snapshot, "snapshot")
        make(snapshot, snapshot.volume_size, snapshot.volume)

    def delete_snapshot(self, snapshot):
        file_of(snapshot).unlink(missing_ok=True)

    def initialize_connection(self, volume, connector):
        obey_switch(volume, "connect")
        return {"driver_volume_type": "local", "data": {"device_path": str(file_of(volume))}}

    def do_nothing(self, *arguments, **options):
        """A file needs no set-up and no export."""

    check_for_setup_error = create_export = ensure_export = remove_export = terminate_connection = do_nothing
