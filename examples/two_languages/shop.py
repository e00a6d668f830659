"""A service that takes orders, with Python's standard library alone."""

import sqlite3
import sys
from pathlib import Path

PUT = Path(__file__).with_name("put.sql").read_text()


class CardDeclined(Exception):
    pass


def place(connection, order_id, is_paid):
    # The order and its job commit together when the block ends, or roll back if it raises.
    with connection:
        connection.execute("INSERT INTO orders (id) VALUES (?)", [order_id])
        connection.execute(PUT, {"order_id": order_id})
        if not is_paid:
            raise CardDeclined


def main(path):
    connection = sqlite3.connect(path, timeout=30)
    for order_id, is_paid in [(1, True), (2, False), (3, True)]:
        try:
            place(connection, order_id, is_paid)
            print(f"python: order {order_id} committed")
        except CardDeclined:
            print(f"python: order {order_id} rolled back")
    connection.close()


if __name__ == "__main__":
    main(sys.argv[1])
