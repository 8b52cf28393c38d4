from dispatcher.app.doctor.findings import Finding, Report, Status
from dispatcher.cli.doctor_output import print_report


def test_checks_that_say_the_same_share_a_row_and_messages_stay_text(capsys):
    findings = [
        Finding(Status.FAULT, "[red]\x1b[2J", "Mend it", "webhook"),
        Finding(Status.OK, check="crds"),
        Finding(Status.OK, check="drain"),
        Finding(Status.NOT_CHECKED, "hidden", check="queues", cluster="a"),
    ]

    print_report(Report("the defaults", findings))

    assert capsys.readouterr().out.splitlines() == [
        "Settings: the defaults",
        "",
        "CLUSTER    STATUS       CHECKS",
        "(manager)  FAULT        webhook: [red]\\x1b[2J",
        "                        Remedy: Mend it",
        "(manager)  ok           crds, drain",
        "a          not checked  queues: hidden",
        "",
        "1 fault, 0 warnings, 1 not checked, 2 ok",
    ]
