//! The fleet as lists: the tables of hosts and GPUs, the versions that they run, and the search across them.

mod criteria;
mod gpus;
mod hosts;
mod search;
mod table;
mod tallies;
mod upgrade;

use crate::http::Routes;

pub fn routes(routes: &mut Routes) {
    for add in [hosts::routes, gpus::routes, tallies::routes, upgrade::routes, search::routes] {
        add(routes);
    }
}
