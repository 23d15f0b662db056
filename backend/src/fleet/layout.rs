//! The order of hosts on the map, and how a fleet too large to show is cut into tiles.

use std::cmp::Ordering;

use gpuward_protocol::api::MapGroup;

/// A group with more hosts than this is cut into runs, so that one click on a tile reaches its hosts.
const LARGEST_TILE: usize = 64;
const SMALLEST_RUN: usize = 8;
/// Runs grow, up to the largest tile, to keep to about this many.
const RUNS: usize = 256;
/// With more small groups than this, neighbours share a tile.
const MOST_TILES: usize = 1024;

pub struct Member<'a> {
    /// In the census.
    pub place: usize,
    pub name: &'a str,
    pub group: &'a str,
}

/// Runs of digits compare as numbers, so `r2` comes before `r10`. Only equal names compare as equal.
pub fn natural(one: &str, other: &str) -> Ordering {
    fn pieces(name: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
        name.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|piece| {
            let digits = &piece[piece.iter().take_while(|&&byte| byte == b'0').count()..];
            if piece[0].is_ascii_digit() { (digits.len(), digits) } else { (usize::MAX, piece) }
        })
    }
    if one == other {
        return Ordering::Equal;
    }
    let is_leftover = |name| [MapGroup::NONE, MapGroup::MIXED].contains(&name);
    let leftovers_last = is_leftover(one).cmp(&is_leftover(other));
    // Neighbours begin alike, and only their last pieces need to be taken apart.
    let alike = one.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
    let start = one.as_bytes()[..alike].iter().rposition(|byte| !byte.is_ascii_digit()).unwrap_or(0);
    let [own, others] = [one, other].map(|name| pieces(&name.as_bytes()[start..]));
    leftovers_last.then_with(|| own.cmp(others)).then_with(|| one.cmp(other))
}

/// Whether `name` is in a range that includes its ends.
pub fn is_between(name: &str, from: Option<&str>, to: Option<&str>) -> bool {
    from.is_none_or(|from| natural(from, name).is_le()) && to.is_none_or(|to| natural(name, to).is_le())
}

pub fn sort(hosts: &mut [Member]) {
    hosts.sort_by(|one, other| natural(one.group, other.group).then_with(|| natural(one.name, other.name)));
}

pub fn groups<'a>(sorted: &'a [Member<'a>]) -> impl Iterator<Item = &'a [Member<'a>]> {
    sorted.chunk_by(|one, other| one.group == other.group)
}

pub struct Tile<'a> {
    /// The group that it is only a part of.
    pub part_of: Option<&'a str>,
    pub hosts: &'a [Member<'a>],
}

impl Tile<'_> {
    /// The first and the last of its hosts if it is part of a group, and otherwise of its groups.
    pub fn ends(&self) -> [String; 2] {
        let name = |host: &Member| if self.part_of.is_some() { host.name } else { host.group }.to_owned();
        [name(&self.hosts[0]), name(&self.hosts[self.hosts.len() - 1])]
    }
}

/// Every host is in exactly one tile, and a tile holds all the hosts between its ends.
pub fn tiles<'a>(sorted: &'a [Member<'a>]) -> Vec<Tile<'a>> {
    let is_large = |group: &[Member]| group.len() > LARGEST_TILE;
    let groups: Vec<_> = groups(sorted).collect();
    let sharing = groups.iter().filter(|group| !is_large(group)).count().div_ceil(MOST_TILES).max(1);
    let run = (sorted.len() / RUNS).next_power_of_two().clamp(SMALLEST_RUN, LARGEST_TILE);

    let (mut tiles, mut rest) = (Vec::new(), sorted);
    let stretches = groups.chunk_by(|one, other| !is_large(one) && !is_large(other));
    for neighbours in stretches.flat_map(|stretch| stretch.chunks(sharing)) {
        let hosts;
        (hosts, rest) = rest.split_at(neighbours.iter().map(|group| group.len()).sum());
        if is_large(neighbours[0]) {
            tiles.extend(hosts.chunks(run).map(|hosts| Tile { part_of: Some(hosts[0].group), hosts }));
        } else {
            tiles.push(Tile { part_of: None, hosts });
        }
    }
    tiles
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fleet(names: &[[String; 2]]) -> Vec<Member<'_>> {
        let mut hosts: Vec<_> =
            names.iter().zip(0..).map(|([name, group], place)| Member { place, name, group }).collect();
        sort(&mut hosts);
        hosts
    }

    #[test]
    fn numbers_in_names_are_in_numeric_order_and_leftovers_come_last() {
        let mut names = ["r10", "(none)", "r2-b", "r02", "580.9.1", "r2", "r0", "580.126.9", ""];
        names.sort_by(|one, other| natural(one, other));
        assert_eq!(names, ["", "580.9.1", "580.126.9", "r0", "r02", "r2", "r2-b", "r10", "(none)"]);
    }

    #[test]
    fn however_hosts_are_grouped_there_are_few_tiles_and_the_ends_of_each_select_its_hosts() {
        let groupings: [(&dyn Fn(i64) -> String, usize); 4] = [
            (&|_| "H100".to_owned(), 196),
            (&|id| format!("r{}", id / 16), 782),
            (&|id| format!("serial{id}"), 962),
            (&|id| format!("r{}", if id % 2 == 0 { 5000 } else { id }), 992),
        ];
        for (group, count) in groupings {
            let names: Vec<_> = (0..12_500).map(|id| [format!("n{id}"), group(id)]).collect();
            let hosts = fleet(&names);
            let tiles = tiles(&hosts);
            assert_eq!(tiles.len(), count);
            assert_eq!(tiles.iter().map(|tile| tile.hosts.len()).sum::<usize>(), hosts.len());
            for tile in tiles.iter().step_by(89) {
                let [first, last] = tile.ends();
                let is_inside = |host: &&Member| match tile.part_of {
                    Some(group) => host.group == group && is_between(host.name, Some(&first), Some(&last)),
                    None => is_between(host.group, Some(&first), Some(&last)),
                };
                let selected = hosts.iter().filter(is_inside).map(|host| host.place);
                assert!(selected.eq(tile.hosts.iter().map(|host| host.place)), "{first} to {last}");
            }
        }
    }
}
