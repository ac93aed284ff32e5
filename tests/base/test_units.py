from topomap.base.units import format_size


def test_only_a_power_of_two_is_written_in_binary_units():
    sizes = [0, 512, 1024, 65_536, 65_537, 3 << 20, 1 << 30]
    assert list(map(format_size, sizes)) == ["0 B", "512 B", "1 KiB", "64 KiB", "65.5 kB", "3.15 MB", "1 GiB"]
