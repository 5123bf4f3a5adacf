"""A derived figure carries its formula, and code does the arithmetic."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentrt import check_claim

EVIDENCE = [
    "Orla is 47 metres tall and was lit in 1871. Vesk is 21 metres tall and was lit in 1902. "
    "The margin was 8.5%, and 6% before. A page has 4096 bytes.",
    "(in millions)\n | 2023 | 2022\nRevenue | $4,210 | $3,980",
]


@pytest.mark.parametrize(
    "claim",
    [
        "Orla is 26 metres [= 47 - 21] taller.",
        "Orla is 26 [= 47 − 21] metres taller.",
        "Vesk is 26 metres [= 21 - 47] shorter, and 31 years [= 1902 - 1871] younger.",
        "Orla is 2.24 times [= 47 / 21] as tall, or 2.2 [= 47 ÷ 21].",
        "Revenue averaged $4.1 billion [= (4210 + 3980) / 2].",
        "They average 34 metres [= (47 + 21) / 2].",
        "Revenue grew 5.8% [= (4,210 - 3,980) / 3,980 * 100].",
        "Revenue grew 6% [= 4210 / 3980 - 1].",
        "Revenue grew by $230 million in 2023 [= 4210 - 3980].",
        "Revenue grew by $0.23 billion [= 4.21 - 3.98].",
        "Revenue grew by $0.23 billion [= 4210 - 3980].",
        "Revenue grew by $230 million [= 4210000000 - 3980000000].",
        "Revenue grew by about $200 million [= 4210 - 3980].",
        "The margin rose by 2.5 points [= 8.5 - 6].",
        "The margin rose by 2.5% [= 8.5% - 6%].",
        "That is $358 million [= 4210 * 8.5%], or $4,568 million [= 4210 x (1 + 8.5%)].",
        "Orla is 26 metres (`= 47 − 21`) taller.",
        "收入增加了2.3亿美元[= 42.1 - 39.8]。",
        "A page has 4 KB [= 4096 / 1024].",
        "Der Umsatz stieg im Jahr 2023 um 5,8 % [= (4210 - 3980) / 3980 * 100] gegenüber 2022.",
        "奥拉灯塔比另一座高26米[= 47 - 21]。",
        "It takes `name [= value]`.",
    ],
)
def test_right_arithmetic_passes(claim):
    assert check_claim(claim, EVIDENCE).vetoes == ()


@pytest.mark.parametrize(
    ("claim", "reason"),
    [
        ("Orla is 28 metres [= 47 - 21] taller.", "47 - 21 is 26, not 28"),
        ("Orla is 26 metres (derived) taller.", "26 is not in its evidence"),
        ("Orla is 21 metres [= 47 - 21] taller.", "is 26, not 21"),
        ("Orla is 28 metres [= 49 - 21] taller.", "49 is not in its evidence"),
        ("Orla is 52 metres [= 47 + 5] tall.", "5 is not in its evidence"),
        ("Orla is 57 metres [= 47 + 10 * 1] tall.", "adds a number"),
        ("Orla is 49 metres [= 47 + 1 + 1] tall.", "adds a number"),
        ("Revenue grew by $0.23 million [= 4210 - 3980].", "4.21"),
        ("That is $0.16 billion [= 2 * 47 + 3 * 21].", "is 157, not 0.16"),
        ("Orla is 26 feet [= 47 - 21] taller.", "not ft"),
        ("Revenue grew by $230 billion [= 4210 - 3980].", "4210"),
        ("Revenue grew by $230 [= 4210 - 3980].", "in millions"),
        ("Revenue grew 5.9% [= (4210 - 3980) / 3980 * 100].", "is 5.77889, not 5.9"),
        ("Revenue grew 578% [= (4210 - 3980) / 3980 * 100].", "not 578"),
        ("Revenue grew 0.06% [= (4210 - 3980) / 3980].", "is 5.77889, not 0.06"),
        ("That is $35,785 million [= 4210 * 8.5%].", "is 357.85"),
        ("Orla is 47 metres (= 47 - 21) taller.", "is 26, not 47"),
        ("The margin rose by 250% [= 8.5 - 6].", "is 2.5, not 250"),
        ("It has 84 steps [= 7 * 12].", "no figure of its evidence"),
        ("It has 84 steps [= 84].", "84 is not in its evidence"),
        ("It is taller [= 47 - 21].", "follows no figure"),
        ("It is 5 [= 47 / (21 - 21)].", "cannot be worked out"),
        ("It is 5 [= 47 ^ 47 ^ 47 ^ 47].", "cannot be worked out"),
        ("It is 5 [= 47 - 21 21].", "cannot be worked out"),
        ("Orla is 26 metres [= 47 - 21] taller than its 99 rivals.", "99"),
    ],
)
def test_wrong_arithmetic_is_vetoed(claim, reason):
    assert reason in "; ".join(check_claim(claim, EVIDENCE).vetoes)


@given(
    st.sampled_from(["5", "0", "1.2.3", "two", "5%", "about 0", "$0 million", "1e9", "二十"]),
    st.lists(st.sampled_from([*"0123456789+-*/^(),. %$", "47", "21", "**"]), max_size=12),
)
def test_no_formula_raises(figure, parts):
    assert check_claim(f"It is {figure} [={''.join(parts)}] and 99.", EVIDENCE).vetoes
