const EXPECTED: &str = "\
Placing orders
  order 1: committed with its job
  order 2: committed with its job
  order 3: rolled back with its job (the card was declined)
  order 4: committed with its job
The store has orders [1, 2, 4]; jobs: 3 queued, 0 dead

Running a worker
  order 1, attempt 1: writing to a@shop.example
  order 2, attempt 1: writing to b@busy.example
  order 4, attempt 1: writing to d@nowhere.invalid
  order 2, attempt 2: writing to b@busy.example
  2 done, 1 retried, 1 dead
The store has orders [1, 2, 4]; jobs: 0 queued, 1 dead
  dead letter for order 4: no such domain";

examples::prints_what_happened!(EXPECTED);
