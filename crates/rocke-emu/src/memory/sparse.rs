//! A huge shared array that takes space only where it is touched.

use std::sync::OnceLock;

const PAGE: usize = 1024;
const DIRECTORY: usize = 1024;

type Directory<T> = Box<[OnceLock<Box<[T; PAGE]>>]>;

pub(crate) struct Sparse<T> {
    directories: Box<[OnceLock<Directory<T>>]>,
    pages: usize,
}

fn empty<T>(len: usize) -> Box<[OnceLock<T>]> {
    (0..len).map(|_| OnceLock::new()).collect()
}

impl<T> Sparse<T> {
    pub fn new(len: usize) -> Self {
        let pages = len.div_ceil(PAGE);
        Self { directories: empty(pages.div_ceil(DIRECTORY)), pages }
    }

    /// The element at `index`, if its page was ever touched.
    #[inline]
    pub fn get(&self, index: usize) -> Option<&T> {
        let page = index / PAGE;
        Some(&self.directories[page / DIRECTORY].get()?[page % DIRECTORY].get()?[index % PAGE])
    }

    /// The element at `index`. A new page is filled with `fresh`.
    #[inline]
    pub fn touch(&self, index: usize, fresh: fn() -> T) -> &T {
        self.get(index).unwrap_or_else(|| &self.add_page(index / PAGE, fresh)[index % PAGE])
    }

    #[cold]
    fn add_page(&self, page: usize, fresh: fn() -> T) -> &[T; PAGE] {
        let directory = self.directories[page / DIRECTORY].get_or_init(|| empty(self.pages.min(DIRECTORY)));
        directory[page % DIRECTORY].get_or_init(|| Box::new(std::array::from_fn(|_| fresh())))
    }
}
