//! A zip has each file's time twice. Some programs round the two differently, which the library takes for damage.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};

use zip::ZipArchive;
use zip::result::ZipResult;

/// A zip in which those times read as zeros.
pub struct Timeless {
    file: File,
    /// Where the four bytes of each begin, in order.
    times: Vec<u64>,
}

impl Timeless {
    pub fn open(mut file: File) -> ZipResult<BufReader<Self>> {
        let (archive, mut times) = (ZipArchive::new(BufReader::new(&file))?, Vec::new());
        for index in 0..archive.len() {
            let entry = archive.by_index_data(index)?;
            times.extend([entry.header_start().saturating_add(10), entry.central_header_start().saturating_add(12)]);
        }
        times.sort_unstable();
        file.rewind()?;
        Ok(BufReader::new(Self { file, times }))
    }

    /// For a file that is no zip.
    pub(crate) fn unchanged(file: File) -> BufReader<Self> {
        BufReader::new(Self { file, times: Vec::new() })
    }
}

impl Read for Timeless {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (start, length) = (self.file.stream_position()?, self.file.read(buffer)?);
        let first = self.times.partition_point(|time| time.saturating_add(4) <= start);
        for time in self.times[first..].iter().take_while(|time| **time < start + length as u64) {
            buffer[time.saturating_sub(start) as usize..length.min((time + 4 - start) as usize)].fill(0);
        }
        Ok(length)
    }
}

impl Seek for Timeless {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.file.seek(to)
    }
}
