"""Example rows of each input table. Together they load as one data set."""

from typing import NamedTuple


class TableTemplate(NamedTuple):
    purpose: str
    csv: str


TEMPLATES = {
    "transactions": TableTemplate(
        "What clients paid in, took out, bought or used",
        "client_id,time,product_id,amount\n"
        "C001,2025-01-14 09:30:00,savings,250.00\n"
        "C002,2025-01-15 16:05:00,fund,1200.00\n"
        "C001,2025-02-20 11:12:00,savings,-80.50\n",
    ),
    "links": TableTemplate(
        "Calls, transfers and referrals between people",
        "source,target,time,kind,weight,source_off_network,target_off_network\n"
        "C001,C002,2025-01-10 10:00:00,referral,1,false,false\n"
        "C002,X900,2025-02-18 18:45:00,call,310,false,true\n",
    ),
    "clients": TableTemplate(
        "Who joined and left when, their worth, and any other attributes",
        "client_id,joined_at,closed_at,assets,annual_value,branch,do_not_contact,age\n"
        "C001,2021-03-15,,18500,420,North,false,41\n"
        "C002,2025-01-13,2025-02-19,1200,90,South,true,29\n",
    ),
    "accounts": TableTemplate(
        "Accounts or subscriptions: whose they are, their terms, and why they ended",
        "account_id,client_id,product_id,opened_at,ends_at,closed_at,reason,monthly_value\n"
        "A100,C001,savings,2021-03-15,2026-03-15,,,35\n"
        "A101,C002,fund,2025-01-13,,2025-02-19,price,7.50\n",
    ),
    "snapshots": TableTemplate(
        "One row for each client and month, with any measures",
        "client_id,time,churned,balance,logins\n"
        "C001,2024-12,false,17900,9\n"
        "C001,2025-01,false,18500,12\n"
        "C002,2025-01,false,1200,1\n",
    ),
    "products": TableTemplate(
        "Each product's rate, risk and liquidity",
        "product_id,apr,risk_level,liquidity\nsavings,0.021,1,1.0\nfund,0.055,4,0.6\n",
    ),
    "shocks": TableTemplate(
        "Changes of rates, fees or rules, and the products they touch",
        "time,name,kind,size,products\n2025-02-14,Rate cut,rate,-0.25,savings;fund\n",
    ),
    "scores": TableTemplate(
        "What your current model said, to compare with ours",
        "client_id,time,risk\nC001,2025-02-01,0.04\nC002,2025-02-01,0.31\n",
    ),
}
