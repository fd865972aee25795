//! examples/shop, as its README tells it.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use weir_tests::{Fleet, Reply, Request, eventually};

const SHOP: &str = include_str!("../../../examples/shop/weir.yaml");

/// Sells one product, and sends no `Cache-Control`.
fn application() -> impl Fn(&Request) -> Reply {
    let price = AtomicU32::new(10);
    move |request| {
        let page =
            format!("{} for {}", price.load(SeqCst), request.header("cookie").unwrap_or("all"));
        match (request.method.as_str(), request.path.as_str()) {
            ("PUT", "/products/7") => {
                price.store(8, SeqCst);
                Reply::status(204).header("cache-group-invalidation", "\"product-7\"")
            }
            (_, "/categories/boots") => Reply::ok(page).header("cache-groups", "\"product-7\""),
            (_, "/products/7" | "/cart" | "/static/logo.svg") => Reply::ok(page),
            _ => Reply::status(404),
        }
    }
}

#[test]
fn visitors_share_the_catalogue_and_customers_get_their_own_pages() {
    let fleet = Fleet::new(SHOP).gateways(2).origin(application()).start();
    fleet.get("/products/7").send();
    let from_an_advertisement =
        fleet.get("/products/7?utm_source=mail&gclid=1").header("cookie", "_ga=1");
    assert_eq!(from_an_advertisement.times(4).hits(), 4);

    let customer = |path| fleet.get(path).header("cookie", "_ga=1; session=a").times(2);
    assert_eq!(customer("/products/7").texts(), ["10 for session=a"; 2]);
    assert_eq!([customer("/static/logo.svg").hits(), fleet.get("/cart").times(2).hits()], [1, 0]);
    assert_eq!(fleet.get("/products/404").times(2).statuses(), [404, 404]);
}

#[test]
fn a_new_price_reaches_the_product_and_its_listing_on_every_gateway() {
    let fleet = Fleet::new(SHOP).gateways(2).origin(application()).start();
    let pages = ["/products/7", "/categories/boots"];
    assert_eq!(pages.map(|page| fleet.get(page).times(2).hits()), [1, 1]);
    fleet.call("PUT", "/products/7").gateway(0).send();
    for page in pages {
        assert_eq!(fleet.get(page).gateway(0).send().text(), "8 for all");
        eventually("the other gateway has the price", || {
            fleet.get(page).gateway(1).send().text() == "8 for all"
        });
    }
}
