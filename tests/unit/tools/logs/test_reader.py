from dispatcher.tools.logs.reader import MAX_LINE_BYTES, PrefixedWriter, default_container


def test_the_default_container_is_kubectls():
    def pod(choice):
        annotations = {"kubectl.kubernetes.io/default-container": choice}
        spec = {"initContainers": [{"name": "init"}], "containers": [{"name": "a"}, {"name": "b"}]}
        return {"metadata": {"annotations": annotations}, "spec": spec}

    assert [default_container(pod(each)) for each in ("b", "absent")] == ["b", "a"]


def test_lines_stay_whole_however_they_arrive():
    written = []
    lines = PrefixedWriter(b"> ", written.append)

    for chunk in b"o", b"ne\n\n\xfft", b"wo":
        lines.write(chunk)
    lines.flush()

    assert written == [b"> one\n> \n", b"> \xfftwo\n"]


def test_a_line_without_end_is_not_held_back_for_ever():
    written = []

    PrefixedWriter(b"> ", written.append).write(b"x" * (MAX_LINE_BYTES + 1))

    assert len(written) == 1
