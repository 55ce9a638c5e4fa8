from concurrent.futures import ThreadPoolExecutor
from datetime import date

from chronos_dist.registry.store import Registry
from chronos_dist.storage.location import Location


def test_concurrent_writers_get_distinct_versions_with_their_files(tmp_path):
    registry = Registry(Location.parse(str(tmp_path)))

    def add_test_version(writer_index):
        return registry.add_version(
            "fit", "it's", date(2024, 1, 1), {"writer": writer_index}, {"file": bytes([writer_index])}
        )

    with ThreadPoolExecutor(6) as executor:
        version_numbers = list(executor.map(add_test_version, range(12)))
    assert sorted(version_numbers) == list(range(1, 13))
    for version in registry.list_versions("fit", "it's"):
        assert version_numbers[version.lineage["writer"]] == version.number
        assert (version.directory / "file").read() == bytes([version.lineage["writer"]])
    assert registry.list_versions("fit", "other") == []
