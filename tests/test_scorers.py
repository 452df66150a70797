import pytest

from prefect_evals.errors import RowError
from prefect_evals.scoring.scorers import Choice, Contains, Exact, Number, Regex


@pytest.mark.parametrize(
    ("output", "target", "expected"),
    [
        pytest.param("It costs $1,250.00, tax included.", "1250", (1, "1250.00"), id="X1"),
        ("18.", "Half of 36 is 18.\n#### 18", (1, "18")),
        ("#### 7\nand then 9 more", "7", (1, "7")),
        ("#### 1. Add\nWe get 5", "5", (1, "5")),
        ("3 plus 4 is 7", "3", (0, "7")),
        ("it is 142", "42", (0, "142")),
        ("it is 4.25", "25", (0, "4.25")),
        ("a loss of -$5", "-5", (1, "-5")),
        ("a loss of $-5", "5", (0, "-5")),
        ("x = \N{MINUS SIGN}3", "-3", (1, "-3")),
        ("about .5", "1/2", (1, ".5")),
        (r"\boxed{\frac{3}{4}}", "0.75", (1, "3/4")),
        (r"so 1{,}250", "1250", (1, "1250")),
        ("1.5e3 metres", "1500", (1, "1.5e3")),
        ("so...7", "7", (1, "7")),
        ("答案是5。", "5", (1, "5")),
        ("12345678901234567891", "12345678901234567890", (0, "12345678901234567891")),
        ("1 000 000 people", "1000000", (1, "1000000")),
        ("an area of 5 cm^2", "5", (1, "5")),
        (r"a loss of -\$5", "-5", (1, "-5")),
        ("-**5**", "-5", (1, "-5")),
        (r"1,\!250", "1250", (1, "1250")),
        (r"\frac{-3}{4}", "-0.75", (1, "-3/4")),
        (r"5 m s^{-2}", "5", (1, "5")),
        (r"\sqrt{16} = 4", "4", (1, "4")),
        *[(text, "2", (0, None)) for text in (r"3\sqrt{2}", "√2", r"2\pi", r"\frac{\pi}{2}", "π/2", "3^{2}", "10^-2")],
        (r"2\frac{1}{2}", "0.5", (0, None)),
        *[(text, "10", (0, None)) for text in ("10²", "10½", "10 ½")],
        ("5 m²", "5", (1, "5")),
        ("1 1/2 cups", "0.5", (0, None)),
        ("1,25", "25", (0, None)),
        ("at 3:30", "30", (0, None)),
        ("5-7 days", "7", (0, None)),
        ("1/0", "0", (0, None)),
        ("1e999999", "1", (0, None)),
        ("H2O", "2", (0, None)),
        ("model B52", "2", (0, None)),
        ("", "0", (0, None)),
    ],
)
def test_number(output, target, expected):
    assert Number().score(output, target) == expected


def test_number_options():
    assert Number(pick="first").score("3, not 4", "3") == (1, "3")
    assert [Number(tolerance=0.01).score(output, "3.14").value for output in ("3.15", "3.16")] == [1, 0]


@pytest.mark.parametrize(
    ("output", "letter"),
    [
        pytest.param("Answer: **C**", "C", id="X2-bold"),
        pytest.param("Answer: (C), quite a close call", "C", id="X2-brackets"),
        ("**Answer:** C", "C"),
        ("The answer is option B.", "B"),
        ("answer: c", "C"),
        ("Answer: A? No. Answer: B", "B"),
        ("The answer is A because it is warm", "A"),
        ("The correct option is C.", "C"),
        ("The answer is C. A common wrong answer is D.", "C"),
        (" C", "C"),
        ("C. Paris", "C"),
        ("B) 12", "B"),
        ("I would pick (D) here", "D"),
        ("Answer: Both", None),
        ("The answer is a city", None),
        ("Answer: I think so", None),
        ("Answer: I'm unsure", None),
        ("A cat sat down", None),
        ("Answer: A or B", None),
        ("(A) or (B)", None),
        ("A. one\nB. two", None),
        ("E.g. this", None),
        ("Answer: Z", None),
        ("", None),
    ],
)
def test_choice(output, letter):
    assert Choice().score(output, "C") == (letter == "C", letter)


@pytest.mark.parametrize(
    ("scorer", "output", "target", "expected"),
    [
        (Exact(), " yes\n", "yes ", (1, "yes")),
        (Exact(), "Yes", "yes", (0, "Yes")),
        (Exact(ignore_case=True), "Yes", "yes", (1, "Yes")),
        (Exact(), "7", "007", (0, "7")),
        (Exact(), " ", "yes", (0, None)),
        (Contains(), "It is Paris.", "Paris", (1, "It is Paris.")),
        (Contains(), "It is Rome.", "Paris", (0, "It is Rome.")),
        (Regex(pattern=r"=(\w+)"), "x=a y=b", "a", (1, "a")),
        (Regex(pattern=r"=(\w+)", pick="last"), "x=a y=b", "a", (0, "b")),
        (Regex(pattern=r"yes|no", ignore_case=True), "Oh YES", "yes", (1, "YES")),
        (Regex(pattern=r"\d+"), "none", "1", (0, None)),
    ],
)
def test_text_scorers(scorer, output, target, expected):
    assert scorer.score(output, target) == expected


@pytest.mark.parametrize(("scorer", "target"), [(Number(), "many"), (Choice(), "2"), (Choice(), "AB")])
def test_a_target_that_nothing_could_match_is_an_error(scorer, target):
    with pytest.raises(RowError, match=target):
        scorer.check_target(target)
