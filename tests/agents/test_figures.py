"""Figures in other spellings, scales and languages. The sentences are model-written."""

import pytest

from agentrt import check_claim
from agentrt.sources.passages import Passage

ACCOUNTS = """(Dollars in millions, except per share data; shares in thousands)
| 2023 | 2022
Revenue | $4,210 | $3,980
Net loss | (57) | —
Earnings per share | $2.35 | $2.10
Shares | 443,089 | 442,297
Margin | 12.50% | 11.0%"""
TRUE = [
    *((claim, ACCOUNTS) for claim in (
        "Revenue was $4,210 million in FY23.", "Revenue was $4.21 billion.", "Revenue was $4.2bn.",
        "Revenue was USD 4,210,000,000.", "In USD millions, revenue was $4,210.",
        "The net loss was $57m.", "Earnings per share were $2.35.", "The margin was 12.5%.",
        "There were 443,089,000 shares.", "Der Umsatz lag bei 4,21 Mrd. $.", "收入为42.1亿美元。",
    )),
    ("Rent was £1.2 million.", "| £'000\nRent | 1,200"),
    ("Rent was €1.2 million.", "Posten | TEUR\nMiete | 1.200"),
    ("Sales were €4,210 million.", "Angaben in Mio. €\nUmsatz | 4.210 | 3.980"),
    ("Sales were 42.1 million yuan.", "单位：万元\n收入 | 4,210 | 3,980"),
    ("Rent was $4,210 million.", "Rent | 4,210 | 3,980"),
    ("The fee is $30.", "Millions of people pay a fee of $30."),
    ("The price was $310.", "(in millions)\n| Paid | Average price\nMay | $52 | $310"),
    ("It ended on 5 April 2024.", "It ended on 05.04.2024."),
    ("It ended in March 2024.", "Period: 2024-03"),
    ("It shuts at 5:30 p.m.", "It shuts at 17:30."),
    ("Revenue was ¥4.21 billion.", "売上高は4,210百万円となりました。"),
    ("Revenue was KRW 4.21 billion.", "(단위: 백만원)\n구분 | 2023\n매출액 | 4,210"),
    ("Revenue was KRW 79.1 trillion.", "지난해 매출은 79조 1,000억 원으로 집계됐다."),
    ("Revenue was €4.2 million.", "De omzet was 4,2 miljoen euro."),
    ("De omzet was 4,2 miljard euro.", "Revenue was €4.2 billion."),
    ("Revenue was €450,000.", "Ricavi per 450mila euro."),
    ("Revenue was €4.2 billion.", "CA de 4,2 Md€."),
    *(("Sales were 410 in 2023.", f"Item | {period} | Change\nSales | 410 | 5")
      for period in ("3Q23", "Q3 23", "Q4'23", "1H23")),
    ("Sales rose 23% in Q3.", "Sales rose in Q3 23% on the year."),
    ("Fees were $850 thousand.", "KPI | Unit | 2023\nSales | $m | 42\nFees | $k | 850"),
    ("The dividend is $0.45.", "The dividend is 45 cents."),
    ("Rates rose 0.5 percentage points.", "Rates rose 50 bps."),
    ("The ratio is 1.5.", "The ratio is 1.50."),
    ("He had 6.5 sacks.", "He had 6½ sacks."),
    ("Sales rose in FY2024.", "Sales rose in the year to July 2023."),
    ("3M filed a 10-K.", "The company filed its annual report."),
    ("It has 320 rooms.", "它有三百二十个房间。"),
    ("It has 35,000 seats.", "座席は3万5千ある。"),
    ("It has 35,000 staff.", "公司有三万五名员工。"),
    ("千万不要超过120欧元。", "不得超过120欧元。"),
    ("It has 500,000 users.", "It has half a million users."),
    ("It has 750,000 users.", "It has three quarters of a million users."),
    ("It has two and a half million users.", "It has 2,500,000 users."),
    ("It has 1 million users.", "It has a million users, and 5 million visits."),
    ("It was 9 on December 31, 2022.", "At December 31, 2023 and 2022 it was 8 and 9."),
    ("It was 9 on December 31, 2022.", "Item | December 31, 2023 | 2022\nDebt | 8 | 9"),
    ("It closed in June 2022.", "It opened on 12 March 2021 and closed on 5 June 2022."),
    ("Write to help@orla.org, or see orla.org.", "Help@Orla.org answers. See https://orla.org/a."),
    *(("It stores 5 kWh.", f"It stores 5 {unit}.") for unit in ("Kilowatt-Hours", "kW·h", "kW-hr")),
    ("About 1,200 workers struck on March 3.", "On March 3, 1187 workers struck."),
    ("On 3 March, 2000 people came.", "About 2,000 people came on 3 March 2021."),
    ("It has more than half a million users.", "It has 620,000 users."),
    ("公司位于四万十市。", "The company is in Shimanto."),
    ("Amazon.com sells books.", "Amazon sells books."),
    ("It has one and a quarter million users.", "It has 1.25 million users."),
    ("Its fourth-quarter billion-dollar loss hurt.", "It lost $1 billion in the fourth quarter."),
    ("It took two and a half years.", "It took 2 years and 6 months."),
    ("It took 2.5 years.", "It took two and a half years."),
    ("办事处有三百多名员工。", "办事处有350名员工。"),
    ("办事处有约300名员工。", "办事处有298名员工。"),
    ("增长了百分之三十五点五。", "增长了35.5%。"),
    ("五十嵐氏が社長に就任した。", "Igarashi became the president."),
    ("收入分别为3亿元和5亿元。", "收入分别为3和5亿元。"),
    ("It opened on 3 March with four lines.", "Он открылся 3 марта с четырьмя линиями."),
    ("Он открылся 3 марта и стоил 2 миллиона.", "It opened on March 3 and cost 2 million."),
    ("It cost 2 million, on 3 March.", "بلغت التكلفة ٢ مليون في ٣ مارس."),
    ("It cost 2 million, on 3 March.", "มีค่าใช้จ่าย 2 ล้านเมื่อวันที่ 3 มีนาคม"),
    ("It has 1.5 million people.", "इसकी आबादी 15 लाख है।"),
    ("It opened on 3 March with 25 cars.", "3 Mart'ta yirmi beş araçla açıldı."),
    ("It opened on 3 March and cost 2 billion.", "Nó mở cửa ngày 3 tháng 3 và tốn 2 tỷ."),
    ("It was built in the 19th century.", "Fue construido en el siglo XIX por los vecinos."),
    ('He said "we are beggars".', "Am Ende sagte er: „Wir sind Bettler“, und schlief ein."),
]  # fmt: skip
FALSE = [
    *((claim, ACCOUNTS) for claim in (
        "Revenue was $4,210.", "Revenue was $4,210 thousand.", "Revenue was $4,210 billion.",
        "Revenue was $4.3 billion.", "Revenue was €4,210 million.", "The net loss was $57.",
        "Revenue was $4,210 million in FY2019.", "收入为421亿美元。",
    )),
    ("Rent was £1,200.", "| £'000\nRent | 1,200"),
    ("The fee is $30 million.", "Millions of people pay a fee of $30."),
    ("It ended on 6 April 2024.", "It ended on 05.04.2024."),
    ("Revenue was ¥421 million.", "売上高は4,210百万円となりました。"),
    ("Revenue was €4,210 million.", "(in millions of dollars)\n| 2023\nRevenue | 4,210"),
    ("Revenue was $4,210 thousand.", "US$M\n| 2023\nRevenue | 4,210"),
    ("Fees were $850 million.", "KPI | Unit | 2023\nSales | $m | 42\nFees | $k | 850"),
    ("The dividend is $45.", "The dividend is 45 cents."),
    ("Rates rose 50%.", "Rates rose 50 bps."),
    ("It shuts at 5 am.", "It shuts at 17:00."),
    ("It has 330 rooms.", "它有三百二十个房间。"),
    ("保修期为五年。", "保修期为三年。"),
    ("办事处有九百名员工。", "办事处有三百五十名员工。"),
    ("收入为九亿元。", "收入为1.2亿元。"),
    ("收入为120欧元。", "收入为120美元。"),
    ("It has 1 million users.", "It has half a million users."),
    ("It has 1 million users.", "It has 5 million users."),
    ("It lost 1,500 tonnes in March.", "In March, 1500 kg were lost."),
    ("It pays 15 euros hourly.", "It pays $15 hourly."),
    ("It stores 5 kilowatt-hours.", "It stores 5 MWh."),
    ("It opened in March 2022.", "It opened on 12 March 2021 and closed on 5 June 2022."),
    ("See orla-refunds.com/claim.", "See refunds.com/claim."),
    ("See refunds.com.", "See orla-refunds.com."),
    ("Write to pay@orla.co.uk.", "Write to help@orla.co.uk."),
    ("It makes 5 MW.", "It makes 5 kW."),
    ("It was 40 °F.", "It was 40 °C."),
    ("Rates rose 5%.", "Rates rose 5 basis points."),
    ("Die Frist beträgt 4 Monate.", "Die Frist beträgt drei Monate."),
    ("It opened on 4 March 2021.", "Он открылся 3 марта 2021 года."),
    ("It cost 2 billion.", "Это стоило 2 миллиона."),
    ('He said "we are kings" at the end.', "Beggars, all told."),
]  # fmt: skip


@pytest.mark.parametrize(("claim", "passage"), TRUE, ids=[claim for claim, _ in TRUE])
def test_a_true_figure_is_not_vetoed(claim, passage):
    assert check_claim(claim, [passage]).vetoes == ()


@pytest.mark.parametrize(("claim", "passage"), FALSE, ids=[claim for claim, _ in FALSE])
def test_a_false_figure_is_vetoed(claim, passage):
    assert check_claim(claim, [passage]).vetoes != ()


def test_a_scale_over_prose_is_possible_but_not_binding():
    passage = Passage("p", "/Orla_2023.pdf", "", "(amounts in millions)", "Claims were $1,257.")
    assert check_claim("Claims were $1,257 million in 2023.", [passage]).vetoes == ()
    assert check_claim("Claims were $1,257.", [passage]).doubts == (
        "its evidence gives 1,257 in millions",
    )


@pytest.mark.parametrize("amount", ["47 km", "47 ft", "47 cm", "47 inches", "3 kg", "3 oz"])
def test_a_short_claim_with_a_short_unit_is_not_taken_for_another_language(amount):
    (veto,) = check_claim(
        f"Orla: {amount}", ["Orla is 47 metres tall, and weighs 3 tonnes."]
    ).vetoes
    assert "its evidence has" in veto
