import pytest

from tidegate.terminal import LogFilter


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("\x1b[31mloss é\x1b[0m\r\n", "\x1b[31mloss é\x1b[0m\r\n"),
        ("\x1b]0;title\x07\x1b[2J\x9b.", "\\x1b]0;title\\x07\\x1b[2J\\x9b."),
    ],
)
def test_a_log_keeps_its_colours_and_cannot_steer_the_terminal_however_it_is_cut(written, shown):
    data = written.encode()
    for cut in range(len(data)):
        show = LogFilter()
        assert (show(data[:cut]) + show(data[cut:])).decode() == shown
