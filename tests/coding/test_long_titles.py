import pytest

ADVERT_NOISE = "apply today, flexible shifts, weekly pay, " * 10


@pytest.mark.parametrize(
    "title",
    [
        f"Dental Hygienist - {ADVERT_NOISE}",
        f"URGENT! Dental Hygienist | {ADVERT_NOISE}",
        f"<b>Dental Hygienist</b> for our clinic with {ADVERT_NOISE}",
    ],
)
def test_long_title_is_coded_by_its_opening(built_in_coder, title):
    answer = built_in_coder.code(title)
    assert (answer.code, answer.status) == ("29-1292", "coded")


def test_job_named_inside_prose_is_not_taken_as_the_title(built_in_coder):
    duties = "Install and repair pipes, drains, toilets and water heaters. " * 6
    assert built_in_coder.code(f"You will report to the owner, a dentist. {duties}").code == "47-2152"
