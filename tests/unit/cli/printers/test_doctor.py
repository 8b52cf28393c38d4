from dispatcher.cli.printers.doctor import print_report
from dispatcher.telemetry.findings import Finding, FindingStatus
from dispatcher.tools.doctor.findings import DoctorReport


def test_checks_that_say_the_same_share_a_row_and_messages_stay_text(capsys):
    findings = [
        Finding(FindingStatus.FAULT, "[red]\x1b[2J", "Fix it", "webhook"),
        Finding(FindingStatus.OK, check="crds"),
        Finding(FindingStatus.OK, check="drain"),
        Finding(FindingStatus.NOT_CHECKED, "hidden", check="queues", cluster="a"),
    ]

    print_report(DoctorReport("the defaults", findings))

    assert capsys.readouterr().out.splitlines() == [
        "Settings: the defaults",
        "",
        "CLUSTER    STATUS       CHECKS",
        "(manager)  FAULT        webhook: [red]\\x1b[2J",
        "                        Remedy: Fix it",
        "(manager)  ok           crds, drain",
        "a          not checked  queues: hidden",
        "",
        "1 fault, 0 warnings, 1 not checked, 2 ok",
    ]
