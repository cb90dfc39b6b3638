//! Reads git's index, as gitformat-index(5) lays it out. No stable command prints its stat data, and `gix-index` sets
//! no bound on the memory that the paths of a version 4 index unfold to.

use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;

use super::folders::{Folders, open, unusual};
use super::{GitError, ObjectFormat, ObjectId, Repository};

/// An entry starts with ten numbers of four bytes, and then has the object's id.
const NUMBERS_BYTES: usize = 40;
const MODE_AT: usize = 24;
const STAGE: u16 = 0x3000;
const HAS_MORE_FLAGS: u16 = 0x4000;
/// Bounds what the shortened paths of version 4 can unfold to.
const LONGEST_PATH: usize = 4096;

pub struct Index {
    pub format: ObjectFormat,
    records: Vec<u8>,
    paths: Vec<u8>,
    /// The entries are in the order of their paths.
    entries: Vec<EntryOffsets>,
    written: (u32, u32),
}

struct EntryOffsets {
    record: usize,
    path: Range<usize>,
    in_conflict: bool,
}

/// The stat data of a file as git last saw it. The index keeps 32 bits of each number.
#[derive(PartialEq)]
pub struct IndexStat {
    pub changed: (u32, u32),
    pub modified: (u32, u32),
    pub inode: u32,
    pub size: u32,
}

#[derive(Clone, Copy)]
pub struct IndexEntry<'a> {
    index: &'a Index,
    offsets: &'a EntryOffsets,
}

impl<'a> IndexEntry<'a> {
    /// The path from the top of the work tree.
    pub fn path(self) -> &'a [u8] {
        &self.index.paths[self.offsets.path.clone()]
    }

    pub fn mode(self) -> u32 {
        self.number(MODE_AT)
    }

    pub fn id(self) -> Option<ObjectId> {
        ObjectId::new(
            self.index.records.get(self.offsets.record + NUMBERS_BYTES..)?.get(..self.index.format.id_bytes())?,
        )
    }

    /// Returns `None` if matching stat data would not prove that the file is unchanged.
    pub fn stat(self) -> Option<IndexStat> {
        let [changed, modified] = [0, 8].map(|at| (self.number(at), self.number(at + 4)));
        // A second edit within the same tick of the clock would have left the same stat data.
        let is_sure = !self.offsets.in_conflict && changed < self.index.written;
        is_sure.then(|| IndexStat { changed, modified, inode: self.number(20), size: self.number(36) })
    }

    fn number(self, at: usize) -> u32 {
        number(&self.index.records, self.offsets.record + at).unwrap_or_default()
    }
}

/// The entries below one folder.
pub struct Below<'a> {
    index: &'a Index,
    entries: &'a [EntryOffsets],
    skipped: usize,
}

impl<'a> Below<'a> {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, name: &[u8]) -> Option<IndexEntry<'a>> {
        let rest = |offsets: &EntryOffsets| self.index.paths[offsets.path.clone()].get(self.skipped..);
        let at = self.entries.binary_search_by(|offsets| rest(offsets).cmp(&Some(name))).ok()?;
        Some(IndexEntry { index: self.index, offsets: &self.entries[at] })
    }
}

impl Index {
    pub fn empty(format: ObjectFormat) -> Self {
        Self { format, records: Vec::new(), paths: Vec::new(), entries: Vec::new(), written: (0, 0) }
    }

    pub fn entries(&self) -> impl Iterator<Item = IndexEntry<'_>> {
        self.entries.iter().map(|offsets| IndexEntry { index: self, offsets })
    }

    /// `folder` is relative to the top of the work tree, and empty for the top itself.
    pub fn below(&self, folder: &[u8]) -> Below<'_> {
        let start = if folder.is_empty() || folder.ends_with(b"/") { folder.to_vec() } else { [folder, b"/"].concat() };
        let path = |offsets: &EntryOffsets| &self.paths[offsets.path.clone()];
        let from = &self.entries[self.entries.partition_point(|offsets| path(offsets) < start.as_slice())..];
        let entries = &from[..from.partition_point(|offsets| path(offsets).starts_with(&start))];
        Below { index: self, entries, skipped: start.len() }
    }

    /// `None` for a damaged index, and for one that is split over two files.
    pub fn parse(records: Vec<u8>, format: ObjectFormat, written: (u32, u32)) -> Option<Self> {
        let version = number(&records, 4).filter(|it| records.starts_with(b"DIRC") && (2..=4).contains(it))?;
        let count =
            number(&records, 8).map(|count| count as usize).filter(|&it| it <= records.len() / NUMBERS_BYTES)?;
        let (mut paths, mut entries) =
            (Vec::with_capacity(records.len() / 2), Vec::<EntryOffsets>::with_capacity(count));
        let mut at = 12;
        for _ in 0..count {
            let (record, start) = (at, paths.len());
            at += NUMBERS_BYTES + format.id_bytes();
            let flags = u16::from_be_bytes(*records.get(at..)?.first_chunk()?);
            at += if flags & HAS_MORE_FLAGS == 0 { 2 } else { 4 };
            if version == 4 {
                let previous = entries.last().map_or(0..0, |offsets| offsets.path.clone());
                let shared = previous.len().checked_sub(varint(&records, &mut at)?).filter(|&it| it <= LONGEST_PATH)?;
                paths.extend_from_within(previous.start..previous.start + shared);
            }
            let length = memchr::memchr(0, records.get(at..)?)?;
            paths.extend_from_slice(&records[at..at + length]);
            at += length + 1;
            if version < 4 {
                at = record + (at - record).next_multiple_of(8);
            }
            entries.push(EntryOffsets { record, path: start..paths.len(), in_conflict: flags & STAGE != 0 });
        }
        let checksum = records.len().checked_sub(format.id_bytes())?;
        while at < checksum {
            // An extension in lower case changes what the entries mean. `sdir` is safe, since it only collapses folders
            // that are not checked out.
            let name = records.get(at..at + 4)?;
            if !name[0].is_ascii_uppercase() && name != b"sdir" {
                return None;
            }
            at += 8 + number(&records, at + 4)? as usize;
        }
        (at == checksum).then(|| Self { format, records, paths, entries, written }.sorted())
    }

    /// Git reads and lists an index that is out of order. A search in one would miss a file, or find another's entry.
    fn sorted(mut self) -> Self {
        self.entries.sort_by_key(|offsets| &self.paths[offsets.path.clone()]);
        self
    }

    /// Builds an index without stat data from lines of `MODE ID STAGE\tPATH`.
    fn of_listing(listing: &[u8], format: ObjectFormat) -> Self {
        let mut index = Self::empty(format);
        for (mode, id, path) in listing.split(|&byte| byte == 0).filter_map(listed) {
            let (record, start) = (index.records.len(), index.paths.len());
            let mut numbers = [0; NUMBERS_BYTES];
            numbers[MODE_AT..][..4].copy_from_slice(&mode.to_be_bytes());
            index.records.extend(numbers.iter().chain(id.as_bytes()));
            index.paths.extend_from_slice(path);
            index.entries.push(EntryOffsets { record, path: start..index.paths.len(), in_conflict: false });
        }
        index.sorted()
    }
}

/// The mode, id and path in a line of `ls-files --stage` or of `ls-tree`.
pub(super) fn listed(line: &[u8]) -> Option<(u32, ObjectId, &[u8])> {
    let (facts, path) = line.split_at(memchr::memchr(b'\t', line)?);
    let mut facts = str::from_utf8(facts).ok()?.split(' ');
    let mode = u32::from_str_radix(facts.next()?, 8).ok()?;
    Some((mode, facts.find_map(|fact| ObjectId::new(&hex::decode(fact).ok()?))?, &path[1..]))
}

impl Repository {
    /// Fails if git cannot be run, or does not accept the repository.
    pub fn index(&self) -> Result<Index, GitError> {
        let format = self.object_format()?;
        self.read_index(format).or_else(|_| {
            Ok(Index::of_listing(&self.output(&["ls-files", "-z", "--stage", "--full-name", "--", ":/"], b"")?, format))
        })
    }

    fn read_index(&self, format: ObjectFormat) -> io::Result<Index> {
        let Some(mut file) = open(&Folders::of(&self.top)?.own.join("index"))? else { return Ok(Index::empty(format)) };
        let (found, mut records) = (file.metadata()?, Vec::new());
        file.read_to_end(&mut records)?;
        Index::parse(records, format, (found.mtime() as u32, found.mtime_nsec() as u32)).ok_or_else(unusual)
    }

    /// A value that changes whenever the index is written again.
    pub fn index_stamp(&self) -> Option<[i64; 4]> {
        let found = Folders::of(&self.top).ok()?.own.join("index").metadata().ok()?;
        Some([found.ino() as i64, found.size() as i64, found.mtime(), found.mtime_nsec()])
    }

    /// The tracked files that an ignore rule matches, by path from the workspace.
    pub fn tracked_but_ignored(&self) -> Result<Vec<String>, GitError> {
        let listing = self.output(&["ls-files", "-z", "--cached", "--ignored", "--exclude-standard"], b"")?;
        Ok(String::from_utf8_lossy(&listing).split_terminator('\0').map(str::to_owned).collect())
    }
}

fn number(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?))
}

/// Reads git's variable-length number: seven bits a byte, highest first, with one added for each byte that has a
/// successor.
fn varint(bytes: &[u8], at: &mut usize) -> Option<usize> {
    let mut value = 0usize;
    loop {
        let byte = *bytes.get(*at)?;
        *at += 1;
        value += usize::from(byte & 0x7f);
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_finds_its_own_entry_in_an_index_that_is_out_of_order() {
        let paths = ["a/x", "b/y", "a/z", "a/b"];
        let record = |path: &str| [&[0; NUMBERS_BYTES + 20][..], &[0, 3], path.as_bytes(), &[0; 7]].concat();
        let file = [&b"DIRC\0\0\0\x02\0\0\0\x04"[..], &paths.map(record).concat(), &[0; 20]].concat();
        let listing = paths.map(|path| format!("100644 {} 0\t{path}\0", "0".repeat(40))).concat();
        let format = ObjectFormat::Sha1;
        for index in [Index::parse(file, format, (0, 0)).unwrap(), Index::of_listing(listing.as_bytes(), format)] {
            let found = |path: &str| Some(index.below(&path.as_bytes()[..1]).get(&path.as_bytes()[2..])?.path());
            assert_eq!(paths.map(found), paths.map(|path| Some(path.as_bytes())));
            assert_eq!(found("a/y"), None);
        }
    }
}
