from pathlib import Path

import pytest

from uvcg.harness.util.wording import public_value, without_folders


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("--weights=/scratch/alice/x.pt", "--weights=x.pt"),
        ("No such file: '/data/Some Person/private project/a.png'", "No such file: 'a.png'"),
        ("cannot open /data/Some Person/a b.pt: denied", "cannot open a b.pt: denied"),
        ('"/home/Ann O\'Neil/v1.2 (final), copy/x"', '"x"'),
        ("copy /a b/one to /c d/two", "copy one to two"),
        ("'/a/one' -> '/b/two'", "'one' -> 'two'"),
        ("~/Some Person/x.pt and file:///srv/lab/y.pt", "x.pt and y.pt"),
        (r"C:\Users\Some Person\x.pt to D:\lab\y.pt", "x.pt to y.pt"),
        (r"'C:\\Users\\Some Person\\x.pt'", "'x.pt'"),
        (r"\\server\Some Person\x.pt", "x.pt"),
        (f"cannot write to {Path.home()}", "cannot write to ~"),
        (f"cannot open {Path.home()}/my work/x", "cannot open x"),
        ("{output}/frames/0.png of org/model at https://a.example/b/c", None),
        ("15/255, and 3 / 4 of it in black/white", None),
    ],
)
def test_messages_lose_the_folders_of_absolute_paths(text, public):
    assert without_folders(text) == (public or text)


def test_values_keep_only_what_lies_under_the_suite():
    value = {"/Some Person/key": ["/lab/my suite/sub/a.pt", "/lab/Some Person/b.pt", 3]}
    assert public_value(value, Path("/lab/my suite")) == {"key": ["sub/a.pt", "b.pt", 3]}
