//! A program's standard error, as its keeper holds it until it is sent to the worker.

const TAIL_BYTES: usize = 16 << 10;
/// Of what a program logs between two sends, the rest is left out.
const MOST_UNSENT_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Log {
    tail: Vec<u8>,
    unsent: Vec<u8>,
    left_out: usize,
}

impl Log {
    pub fn add(&mut self, bytes: &[u8]) {
        keep_end(&mut self.tail, bytes, TAIL_BYTES);
        self.left_out += keep_end(&mut self.unsent, bytes, MOST_UNSENT_BYTES);
    }

    /// The lines that have not been sent. Part of a line could end in part of a credential, which
    /// would escape redaction, so it waits for its end or the program's.
    pub fn take(&mut self, has_ended: bool) -> Option<String> {
        let last_break = self.unsent.iter().rposition(|byte| b"\n\r".contains(byte));
        let end = if has_ended { self.unsent.len() } else { last_break? + 1 };
        let lines: Vec<u8> = self.unsent.drain(..end).collect();
        let left_out = std::mem::take(&mut self.left_out);
        if left_out == 0 {
            return (end > 0).then(|| String::from_utf8_lossy(&lines).into_owned());
        }
        let start = lines.iter().position(|byte| b"\n\r".contains(byte)).map_or(end, |at| at + 1);
        let rest = String::from_utf8_lossy(&lines[start..]);
        Some(format!("[{} bytes left out]\n{rest}", left_out + start))
    }

    pub fn tail(&self) -> String {
        // Drop a cut first word: half of a credential would escape redaction.
        let is_cut = self.tail.len() == TAIL_BYTES;
        let start = self.tail.iter().position(|byte| is_cut && byte.is_ascii_whitespace());
        String::from_utf8_lossy(&self.tail[start.unwrap_or(0)..]).into_owned()
    }
}

/// Gives how many bytes it dropped.
fn keep_end(buffer: &mut Vec<u8>, bytes: &[u8], most: usize) -> usize {
    buffer.extend(bytes);
    buffer.drain(..buffer.len().saturating_sub(most)).len()
}
