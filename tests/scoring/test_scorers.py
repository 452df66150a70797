import pytest

from prefect_evals.errors import RowError
from prefect_evals.scoring.match import Choice, Contains, Exact, Number, Regex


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
        *[
            (text, "26", (1, "26"))
            for text in (
                r"She has \boxed{26} left after 3 days.",
                r"$\boxed{x = \textbf{26}\text{ cm}^2}$ after 3",
                r"\boxed{3}. No: \boxed{26^\circ}, of 90",
                r"Put it in \boxed{}. It is 26",
                "**Answer: 26**\n\nCheck: 26 + 4 = 30.",
                "The answer is 26, after 3 days.",
                "The final answer is 20 + 6 = 26 (not 27).",
                "Answer: 16 eggs are laid each day.\nSo 26",
                "Answer: 10 + 6 = 16.\nThen 16 + 10 = 26",
                "Answer:\n1. Add them.\n2. We get 26",
                "The answer is not 5 but 26",
                "3 \u09a6\u09bf\u09a8\u09c7 \u09e8\u09ec",
                "3日で\uff12\uff16個",
                "\u0662\u0666",
            )
        ],
        *[(f"to {minus}7 degrees", "-7", (1, "-7")) for minus in "\u2010\u2011\u2013\u2014\ufe63\uff0d"],
        *[
            (text, "12400", (1, "12400"))
            for text in ("12'400", "12\u2019400", "12_400", "12\u066c400", "共12\uff0c400个")
        ],
        ("Rs 1,24,000", "124000", (1, "124000")),
        *[
            (text, "4", (0, None))
            for text in (
                *(
                    "3 + 4",
                    "3 * 4",
                    "3 \u00d7 4",
                    "(1 + 2) / 4",
                    "7 - 4",
                    "3\u20134",
                    "3~4",
                    "3万4",
                    "sqrt(4)",
                    r"\log 4",
                ),
                *(r"\boxed{3, 4}", r"\boxed{x} or 4", r"\boxed{3 \times 4}", "The answer is 3 or 4", r"2^{n+4}"),
            )
        ],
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
        *[(rf"(A) is too near. So $\boxed{{{box}}}$", "C") for box in ("C", r"\text{(C)}", r"\textbf{C: the moon}")],
        ("Answer: A\nNo, wait.\nFinal answer: $\\boxed{\\mathrm{C}}$", "C"),
        (r"\boxed{A}, or rather, the answer is C", "C"),
        ("(A) is wrong, so (C)", "C"),
        ("(A) is not right", None),
        (r"\boxed{A, B}", None),
        ("Answer\uff1a\uff23", "C"),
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


@pytest.mark.parametrize("output", ["(A) passt nicht. Die Antwort ist C.", "A不对。答案是\uff1aC因为", "Answer: C"])
def test_choice_takes_the_cues_of_other_languages(output):
    assert Choice(cues=["Antwort ist", "答案是"]).score(output, "C") == (1, "C")
