"""Reading a corpus in any form, and counting its words in bounded memory."""
