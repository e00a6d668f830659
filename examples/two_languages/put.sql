INSERT INTO outbox_put (name, payload) VALUES ('receipt.send', 'order ' || :order_id);
