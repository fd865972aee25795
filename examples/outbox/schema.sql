PRAGMA journal_mode = WAL;

CREATE TABLE product (
    id INTEGER PRIMARY KEY,
    name TEXT NOT NULL,
    price INTEGER NOT NULL
);

-- The tags that Weir has yet to purge.
CREATE TABLE outbox (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    tag TEXT NOT NULL
);

-- A trigger commits or rolls back with the change itself, whichever program makes it.
CREATE TRIGGER product_inserted AFTER INSERT ON product BEGIN
    INSERT INTO outbox (tag) VALUES ('product-' || NEW.id), ('products');
END;

CREATE TRIGGER product_updated AFTER UPDATE ON product BEGIN
    INSERT INTO outbox (tag) VALUES ('product-' || OLD.id), ('product-' || NEW.id), ('products');
END;

CREATE TRIGGER product_deleted AFTER DELETE ON product BEGIN
    INSERT INTO outbox (tag) VALUES ('product-' || OLD.id), ('products');
END;

INSERT INTO product (name, price) VALUES
    ('kettle', 30), ('teapot', 25), ('mug', 8), ('tray', 15), ('spoon', 2), ('caddy', 12);
